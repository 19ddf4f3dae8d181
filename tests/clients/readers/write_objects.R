# Writes the tissue in ./visium as each kind of R object. Runs under Seurat 4 and 5.
suppressMessages(library(Seurat))
is_five <- packageVersion("Seurat") >= "5"
counts <- Read10X("visium/filtered_feature_bc_matrix")
places <- read.csv("visium/spatial/tissue_positions.csv", row.names = 1)
xy <- data.frame(x = places$pxl_col_in_fullres, y = places$pxl_row_in_fullres, cell = colnames(counts))
corners <- xy[rep(seq_len(nrow(xy)), each = 4), ]
corners[, 1:2] <- corners[, 1:2] + cbind(rep(c(-2, 2, 2, -2), nrow(xy)), rep(c(-2, -2, 2, 2), nrow(xy)))
types <- factor(rep(c("T cell", "Épithélial", NA), length.out = ncol(counts)))
controls <- counts[1:2, ] * 0 + 1
rownames(controls) <- c("first", "second")
controls <- as(controls, "CsparseMatrix")

seurat <- function(assay, version, matrix = counts) {
  options(Seurat.object.assay.version = version)
  object <- CreateSeuratObject(matrix, assay = assay)
  object$type <- types
  NormalizeData(object, verbose = FALSE)
}
visium <- function(version, ...) {
  object <- seurat("Spatial", version)
  image <- Read10X_Image("visium/spatial", ...)
  DefaultAssay(image) <- "Spatial"
  object[["slice1"]] <- image
  object
}
imaging <- function(version) {
  object <- seurat("Xenium", version)
  object[["ControlProbe"]] <- CreateAssayObject(controls)
  shapes <- list(centroids = CreateCentroids(xy), segmentation = CreateSegmentation(corners))
  object[["crop"]] <- CreateFOV(CreateCentroids(xy[1:5, ]), assay = "Xenium", key = "crop_")
  object[["fov"]] <- CreateFOV(shapes, assay = "Xenium")
  object
}
two_slides <- function(one) {
  other <- one
  names(other@images) <- "slice2"
  merge(one, other, add.cell.ids = c("a", "b"))
}

old <- if (is_five) visium("v3", image.type = "VisiumV1") else visium("v3")
saveRDS(old, "visium_v4.rds")
saveRDS(two_slides(old), "two_v4.rds")
saveRDS(imaging("v3"), "imaging_v4.rds", compress = "bzip2")
reference <- seurat("RNA", "v3")
Idents(reference) <- rep(c("a", "b"), length.out = ncol(counts))
saveRDS(reference, "reference_v4.rds", compress = FALSE, version = 2)
saveRDS(suppressWarnings(SCTransform(reference, verbose = FALSE)), "reference_sct.rds")
saveRDS(list(left = old, right = old), "list.rds")
save(old, reference, types, file = "workspace.RData", compress = "xz")
saveRDS(types, "factor.rds")
saveRDS(reference, "ascii.rds", ascii = TRUE)

beads <- seurat("Spatial", "v3")
write.csv(data.frame(barcodes = xy$cell, xcoord = xy$x, ycoord = xy$y), "beads.csv", row.names = FALSE)
beads[["image"]] <- ReadSlideSeq("beads.csv")
saveRDS(beads, "beads.rds")
atomx <- seurat("RNA", "v3")
atomx[[c("x_FOV_px", "y_FOV_px", "x_slide_mm", "y_slide_mm")]] <- data.frame(1, 2, xy[, 1:2], row.names = xy$cell)
saveRDS(atomx, "atomx.rds")

markerList <- list(`T cell` = c("CD3E", "CD4"), Myeloid = factor(c("LYZ", "CD68")))
save(markerList, types, file = "markers_list.RData")
tests <- lapply(markerList, function(genes) data.frame(avg_log2FC = c(2, 1, -1), row.names = c(paste(genes), "ALB")))
saveRDS(tests, "markers_tests.rds")
found <- data.frame(p_val_adj = 0, cluster = factor(rep(names(markerList), each = 2)), gene = unlist(lapply(markerList, paste)))
saveRDS(found, "markers_table.rds")
save(markerList, found, file = "two_lists.RData")
profiles <- as.matrix(counts[, 1:3]) * 10
save(profiles, markerList, file = "profiles.RData")

# Code and odd values in an object are data like any other. Running this code would leave a file behind.
trap <- new.env()
delayedAssign("promise", file.create("evaluated"), assign.env = trap)
reference@misc <- list(
  trap, compiler::cmpfun(function(x) file.create("evaluated")), quote(file.create("evaluated")), y ~ x,
  as.raw(1:9), 1:2e9, as.environment("package:stats"), .BaseNamespaceEnv, sum, 1i
)
suppressWarnings(saveRDS(reference, "reference_code.rds"))

if (is_five) {
  new <- visium("v5")
  saveRDS(new, "visium_v5.rds")
  saveRDS(two_slides(new), "two_v5.rds")
  saveRDS(imaging("v5"), "imaging_v5.rds")
  plain <- seurat("RNA", "v5")
  plain[["RNA"]] <- split(plain[["RNA"]], f = rep(1:3, length.out = ncol(counts)))
  saveRDS(plain, "reference_v5.rds")
  # As Load10X_Spatial builds Visium HD, which it needs hdf5r and sf to read.
  hd <- function(name, boundaries, spot = NULL) {
    assay <- paste0("Spatial.", name)
    object <- RenameCells(seurat(assay, "v5"), add.cell.id = name)
    own <- function(table) transform(table, cell = paste(name, cell, sep = "_"))
    shapes <- list(centroids = CreateCentroids(own(xy)))
    if (!is.null(boundaries)) shapes$segmentations <- CreateSegmentation(own(boundaries), compact = TRUE)
    object[[paste0("slice1.", tolower(name))]] <- new(
      "VisiumV2", boundaries = shapes, assay = assay, key = Key(paste0("s", name), quiet = TRUE),
      image = new@images$slice1@image, scale.factors = scalefactors(spot, 1, 0.5, 0.1), coords_x_orientation = "horizontal"
    )
    object
  }
  if ("sf.data" %in% slotNames("Segmentation")) {
    saveRDS(merge(hd("008um", NULL, 32), list(hd("016um", NULL, 64), hd("Polygons", corners))), "hd_v5.rds")
  }
  # Before it had this slot, VisiumV2 kept the image's rows as x.
  image <- new@images$slice1
  attr(image, "coords_x_orientation") <- NULL
  image@boundaries$centroids@coords[] <- image@boundaries$centroids@coords[, 2:1]
  new@images$slice1 <- image
  saveRDS(new, "visium_v5_rows_first.rds")
}

# conda-forge has no Bioconductor, so these are S4 objects with its classes' slots.
s4 <- function(class, ...) {
  setClass(class, representation = lapply(list(...), function(slot) "ANY"), where = globalenv())
  new(class, ...)
}
frame <- function(rows, ..., names = NULL) s4("DFrame", rownames = names, nrows = rows, listData = list(...))
experiment <- function(class, matrix, internal = frame(ncol(matrix)), images = NULL, ...) {
  s4(
    class,
    assays = s4("SimpleAssays", data = s4("SimpleList", listData = list(logcounts = log1p(matrix), counts = matrix))),
    colData = frame(ncol(matrix), type = types, sample_id = rep("sample01", ncol(matrix)), names = colnames(matrix)),
    NAMES = rownames(matrix), elementMetadata = frame(nrow(matrix)),
    int_colData = internal, int_metadata = list(imgData = images, ...)
  )
}
saveRDS(experiment("SingleCellExperiment", as.matrix(counts)), "reference_sce.rds")
saveRDS(experiment("SingleCellExperiment", as(counts, "TsparseMatrix")), "reference_triplets.rds")
raster <- as.raster(png::readPNG("visium/spatial/tissue_lowres_image.png"))
pictures <- list(s4("LoadedSpatialImage", image = raster))
negative <- s4("SummarizedExperimentByColumn", se = experiment("SummarizedExperiment", controls))
internal <- frame(nrow(xy), spatialCoords = as.matrix(xy[, 1:2]), altExps = frame(nrow(xy), NegPrb = negative))
images <- frame(1L, sample_id = "sample01", image_id = "lowres", data = pictures, scaleFactor = 0.1)
spatial <- experiment("SpatialExperiment", counts, internal, images)
save(spatial, file = "spatial.rda")
upwards <- function(table) cbind(x_centroid = table$x, y_centroid = -table$y)
polygons <- lapply(split(corners, factor(corners$cell, xy$cell)), function(ring) {
  structure(list(upwards(ring[c(1:4, 1), ])), class = c("XY", "POLYGON", "sfg"))
})
cells <- structure(list(geometry = unname(polygons)), sf_column = "geometry", class = c("sf", "data.frame"))
internal <- frame(nrow(xy), spatialCoords = upwards(xy), colGeometries = frame(nrow(xy), cellSeg = cells))
saveRDS(experiment("SpatialFeatureExperiment", counts, internal, unit = "micron"), "features.rds")
