"""Generated from protos/ by `make protos`. Do not edit."""

from __future__ import annotations
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from littoral.inputs import DataInput, LabelsInput, ModelInput, TableInput

Outcome = TypeVar("Outcome")


class Calls(ABC, Generic[Outcome]):
    """One method for each job that the services offer."""

    @abstractmethod
    def _call(self, name: str, /, **arguments: Any) -> Outcome: ...

    def simulate_cells(
        self,
        *,
        cells: int = 5000,
        zones: int = 5,
        layout: Literal["layers", "patches", "niches", "borders", "mixed"] = "mixed",
        sections: int = 1,
        reference: DataInput | None = None,
        label: str = "cell_type",
        genes: int = 200,
        types: int = 8,
        depth: float = 150.0,
        seed: int = 0,
    ) -> Outcome:
        """Simulates sections of single cells, with the columns true_zone and true_cell_type.

        Args:
            cells: How many cells, over all sections.
            zones: How many zones to plant.
            layout: How the zones lie.
            sections: How many sections.
            reference: Labelled cells whose types and genes are imitated. Without them, both are synthetic.
            label: The reference's column of types.
            genes: How many genes: synthetic ones, or the reference's most variable.
            types: How many synthetic types, when there is no reference.
            depth: The usual counts a cell.
            seed: Seeds every random choice.
        """
        return self._call(
            "simulate_cells",
            cells=cells,
            zones=zones,
            layout=layout,
            sections=sections,
            reference=reference,
            label=label,
            genes=genes,
            types=types,
            depth=depth,
            seed=seed,
        )

    def annotate(
        self,
        source: DataInput,
        *,
        reference: DataInput | None = None,
        label: str | None = None,
        markers: TableInput | None = None,
        model: ModelInput | None = None,
        resolution: float | None = None,
        min_counts: int = 5,
        min_confidence: float = 0.0,
        preset: Literal["default", "published"] = "default",
        gene_names: TableInput | None = None,
        seed: int = 0,
        batch: str | None = None,
        exclude_genes: Sequence[str] | None = None,
        spillover: bool = True,
        gates: Mapping[str, str] | None = None,
    ) -> Outcome:
        """Gives each cell a type and a confidence.

        Types come from a labelled reference, a marker list, a frozen model or a column. With none of these, cells
        are clustered.

        Args:
            source: Single cells: counts, or protein intensities.
            reference: Cells whose types are known, from scRNA-seq or another section, or a table of mean profiles
                (genes by types).
            label: The reference's column of types, by default cell_type. Without a reference, a column of the data
                to learn and freeze.
            markers: Each type's marker genes, in place of a reference.
            model: An earlier result of annotate, or its exported model, to apply unchanged. A curated result gives
                its labels.
            resolution: Higher gives more clusters. By default 0.8, or 3 for the clusters that markers name.
            min_counts: Cells with fewer counts on the modelled genes are left without a type.
            min_confidence: Cells with a lower confidence are called unknown.
            preset: The configuration: what measures best, or the paper's.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            batch: A column of batches, such as slides or runs, whose differences should not shape the types.
            exclude_genes: Genes that should not shape the types.
            spillover: Also measure the spill-over between neighbouring cells, so that later analyses can allow for
                it.
            gates: For intensities: gates in the data's own unit, in place of those found. As MARKER=VALUE or
                SECTION:MARKER=VALUE.
        """
        return self._call(
            "annotate",
            source=source,
            reference=reference,
            label=label,
            markers=markers,
            model=model,
            resolution=resolution,
            min_counts=min_counts,
            min_confidence=min_confidence,
            preset=preset,
            gene_names=gene_names,
            seed=seed,
            batch=batch,
            exclude_genes=exclude_genes,
            spillover=spillover,
            gates=gates,
        )

    def correct_spillover(
        self, source: DataInput, *, label: str = "cell_type", exclude_genes: Sequence[str] | None = None, seed: int = 0
    ) -> Outcome:
        """Measures and removes the counts that segmented cells took from their neighbours, by any column of cell
        types.

        Annotate does this too. Later analyses of genes allow for it, and say how.

        Args:
            source: Single cells' counts, with a column of types.
            label: The column of cell types.
            exclude_genes: Genes that should not tell how much spilled over. They are corrected all the same.
            seed: Seeds every random choice.
        """
        return self._call("correct_spillover", source=source, label=label, exclude_genes=exclude_genes, seed=seed)

    def compare_composition(
        self,
        source: DataInput,
        *,
        group: str = "group",
        control: str | None = None,
        case: str | None = None,
        patient: str = "patient",
        batch: str | None = None,
        ignore_batch: bool = False,
        label: str | None = None,
        by: str | None = None,
        region: str | None = None,
        measure: Literal["share", "density", "structures"] = "share",
        time: str | None = None,
        event: str | None = None,
        covariates: Sequence[str] | None = None,
    ) -> Outcome:
        """Compares shares, densities or structures between groups of patients, or against their outcome.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            group: The column of groups.
            control: The group that others are compared with. By default the first.
            case: The one group to compare with the control. By default every other.
            patient: The column of patients. Give section if each section is a different patient.
            batch: The column of batches. By default batch, if there is one.
            ignore_batch: Make no allowance for batch, even where it coincides with group.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            region: Use only the rows in this region.
            measure: What is compared: shares, cells per mm², or the number and size of structures.
            time: The column of follow-up times. With event, it gives a Cox model for each feature, in the place of
                groups.
            event: The column that is 1 where the event happened and 0 where the time is censored; or COLUMN=VALUE,
                as status=dead.
            covariates: Columns that each Cox model adjusts for. Numbers enter as they are, and text as categories.
        """
        return self._call(
            "compare_composition",
            source=source,
            group=group,
            control=control,
            case=case,
            patient=patient,
            batch=batch,
            ignore_batch=ignore_batch,
            label=label,
            by=by,
            region=region,
            measure=measure,
            time=time,
            event=event,
            covariates=covariates,
        )

    def compare_colocalisation(
        self,
        source: DataInput,
        *,
        group: str = "group",
        control: str | None = None,
        case: str | None = None,
        patient: str = "patient",
        batch: str | None = None,
        ignore_batch: bool = False,
        label: str | None = None,
        by: str | None = None,
        region: str | None = None,
        max_distance_um: float | None = None,
        time: str | None = None,
        event: str | None = None,
        covariates: Sequence[str] | None = None,
    ) -> Outcome:
        """Compares the spatial cross-correlation of each two states between groups of patients, or against their
        outcome.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            group: The column of groups.
            control: The group that others are compared with. By default the first.
            case: The one group to compare with the control. By default every other.
            patient: The column of patients. Give section if each section is a different patient.
            batch: The column of batches. By default batch, if there is one.
            ignore_batch: Make no allowance for batch, even where it coincides with group.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            region: Use only the rows in this region.
            max_distance_um: Rows further apart than this do not touch. By default five cell radii.
            time: The column of follow-up times. With event, it gives a Cox model for each feature, in the place of
                groups.
            event: The column that is 1 where the event happened and 0 where the time is censored; or COLUMN=VALUE,
                as status=dead.
            covariates: Columns that each Cox model adjusts for. Numbers enter as they are, and text as categories.
        """
        return self._call(
            "compare_colocalisation",
            source=source,
            group=group,
            control=control,
            case=case,
            patient=patient,
            batch=batch,
            ignore_batch=ignore_batch,
            label=label,
            by=by,
            region=region,
            max_distance_um=max_distance_um,
            time=time,
            event=event,
            covariates=covariates,
        )

    def compare_expression(
        self,
        source: DataInput,
        *,
        group: str = "group",
        control: str | None = None,
        case: str | None = None,
        patient: str = "patient",
        batch: str | None = None,
        ignore_batch: bool = False,
        label: str | None = None,
        by: str | None = None,
        region: str | None = None,
        state: str | None = None,
        each_state: bool = False,
        spillover: bool = True,
    ) -> Outcome:
        """Compares each gene's pseudobulk expression between groups of patients.

        Args:
            source: Spots or cells, or a result made from them.
            group: The column of groups.
            control: The group that others are compared with. By default the first.
            case: The one group to compare with the control. By default every other.
            patient: The column of patients. Give section if each section is a different patient.
            batch: The column of batches. By default batch, if there is one.
            ignore_batch: Make no allowance for batch, even where it coincides with group.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            region: Use only the rows in this region.
            state: Use only cells of this type. In spots, this state's own expression, with composition held fixed.
            each_state: Do so for every type or state.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "compare_expression",
            source=source,
            group=group,
            control=control,
            case=case,
            patient=patient,
            batch=batch,
            ignore_batch=ignore_batch,
            label=label,
            by=by,
            region=region,
            state=state,
            each_state=each_state,
            spillover=spillover,
        )

    def compare_signalling(
        self,
        source: DataInput,
        interactions: TableInput | None = None,
        *,
        group: str = "group",
        control: str | None = None,
        case: str | None = None,
        patient: str = "patient",
        batch: str | None = None,
        ignore_batch: bool = False,
        label: str | None = None,
        by: str | None = None,
        region: str | None = None,
        top_share: float = 0.05,
        gene_names: TableInput | None = None,
        spillover: bool = True,
    ) -> Outcome:
        """Compares each ligand-receptor score between groups of patients.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            interactions: Ligands and receptors, with the subunits of a complex joined by +.
            group: The column of groups.
            control: The group that others are compared with. By default the first.
            case: The one group to compare with the control. By default every other.
            patient: The column of patients. Give section if each section is a different patient.
            batch: The column of batches. By default batch, if there is one.
            ignore_batch: Make no allowance for batch, even where it coincides with group.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            region: Use only the rows in this region.
            top_share: The share of a patient's spots, richest first, that stand for a state.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "compare_signalling",
            source=source,
            interactions=interactions,
            group=group,
            control=control,
            case=case,
            patient=patient,
            batch=batch,
            ignore_batch=ignore_batch,
            label=label,
            by=by,
            region=region,
            top_share=top_share,
            gene_names=gene_names,
            spillover=spillover,
        )

    def rename_labels(self, source: DataInput, names: Mapping[str, str], *, column: str | None = None) -> Outcome:
        """Renames or merges cell types, zones, hubs, states or any other labels, in a result and in its frozen model.

        Args:
            source: A result or data with labels.
            names: The new name for each old one. Labels given one name are merged; the rest keep theirs.
            column: The column of labels, or proportions for states. By default the only one that has all the old
                names.
        """
        return self._call("rename_labels", source=source, names=names, column=column)

    def add_columns(
        self,
        source: DataInput,
        annotations: TableInput,
        *,
        columns: Sequence[str] | None = None,
        key: str | None = None,
        section: str | None = None,
    ) -> Outcome:
        """Attaches your own columns, for each spot or cell, or for each section or patient.

        A column that exists is corrected: rows that the table gives no value keep theirs.

        Args:
            source: Spots or cells, or a result on them.
            annotations: A table with a column of ids, sections or patients, or a folder of such tables named after
                their sections.
            columns: The table's columns to attach. By default all.
            key: The table's column to match rows by. By default the one that holds ids, or else sections or
                patients. It is matched to the data's column of that name, or else to the ids. Write donor=patient
                or donor=id to say which.
            section: The section that the table is of, where ids repeat between sections and the table does not say.
        """
        return self._call(
            "add_columns", source=source, annotations=annotations, columns=columns, key=key, section=section
        )

    def import_regions(
        self,
        source: DataInput,
        regions: TableInput,
        *,
        column: str = "annotation",
        section: str | None = None,
        by_name: bool = False,
        scale: float | None = None,
    ) -> Outcome:
        """Labels spots or cells by regions drawn in QuPath, Xenium Explorer, Loupe or the report.

        A row takes the smallest region around its centre. In a column that exists, other rows keep their labels.

        Args:
            source: Spots or cells, or a result on them.
            regions: GeoJSON, a CSV from Xenium Explorer or Loupe, or a folder of these named after their sections.
            column: The column that takes the labels.
            section: The section that the regions were drawn on, where neither the file nor its name says.
            by_name: Label each region by its own name, even if it has a class.
            scale: What to multiply the file's coordinates by to get the data's. By default GeoJSON is in the full
                image's pixels, and Xenium Explorer's CSV in micrometres.
        """
        return self._call(
            "import_regions",
            source=source,
            regions=regions,
            column=column,
            section=section,
            by_name=by_name,
            scale=scale,
        )

    def subset(
        self,
        source: DataInput,
        *,
        sections: Sequence[str] | None = None,
        keep: LabelsInput | None = None,
        drop: LabelsInput | None = None,
    ) -> Outcome:
        """Keeps some sections, labels, regions or quality flags, with what earlier steps found for those rows.

        Args:
            source: Spots or cells, or a result on them.
            sections: The sections to keep. By default all.
            keep: Labels to keep, each as LABEL or COLUMN=LABEL. A row needs one of those given for each column.
            drop: Labels to leave out, each as LABEL or COLUMN=LABEL.
        """
        return self._call("subset", source=source, sections=sections, keep=keep, drop=drop)

    def merge_labels(
        self,
        source: DataInput,
        part: DataInput,
        *,
        column: str | None = None,
        into: str | None = None,
        prefix: str | None = None,
    ) -> Outcome:
        """Brings the labels that were found for a subset back into the whole.

        Args:
            source: The whole, or a result on it.
            part: A result on some of its rows.
            column: The part's column of labels. By default its newest.
            into: The column that takes them. By default the one of the same name.
            prefix: Text to put before each of the part's labels.
        """
        return self._call("merge_labels", source=source, part=part, column=column, into=into, prefix=prefix)

    def subcluster(
        self,
        source: DataInput,
        label: Sequence[str],
        *,
        column: str | None = None,
        together: bool = False,
        resolution: float = 0.4,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Clusters the cells of one type on their own, and puts the sub-clusters in its place.

        Args:
            source: Single cells with types or other labels.
            label: The types to divide, each by itself. Sub-clusters are named after their type, with a number.
            column: The column of labels. By default the only one that has these.
            together: Cluster the cells of all these types as one set, as for types that may have been confused.
            resolution: Higher gives more sub-clusters.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "subcluster",
            source=source,
            label=label,
            column=column,
            together=together,
            resolution=resolution,
            seed=seed,
            spillover=spillover,
        )

    def deconvolve(
        self,
        source: DataInput,
        *,
        markers: TableInput | None = None,
        reference: DataInput | None = None,
        label: str = "cell_type",
        states: int | None = None,
        discover: bool = False,
        model: ModelInput | None = None,
        preset: Literal["default", "published"] = "default",
        histology: bool = True,
        gene_names: TableInput | None = None,
        seed: int = 0,
        lineage: str | None = None,
        by_lineage: bool = False,
    ) -> Outcome:
        """Estimates each state's share of the cells in each spot, with an interval and a detection call.

        Args:
            source: Spots with raw counts and coordinates: one section, or a cohort.
            markers: Each state's marker genes: a file, the name of a built-in set, or an earlier result.
            reference: Labelled single cells, or a table of mean profiles (genes by states), from which to derive
                the states instead.
            label: The reference's column of labels.
            states: How many states to find when there are no markers. By default, as many as can be told apart.
            discover: Also look for states that the markers or the reference leave out.
            model: An earlier fit, or its exported model, to apply with its states unchanged.
            preset: The configuration: what measures best, or the paper's.
            histology: Use the H&E image where the data have one.
            gene_names: Aliases and orthologues. Default: the table kept by `littoral knowledge`.
            seed: Seeds every random choice.
            lineage: The reference's column of lineages. Lineages are then fitted first, and each is split among its
                labels.
            by_lineage: Where the states form a tree, give the lineages alone, so that later analyses work at that
                level.
        """
        return self._call(
            "deconvolve",
            source=source,
            markers=markers,
            reference=reference,
            label=label,
            states=states,
            discover=discover,
            model=model,
            preset=preset,
            histology=histology,
            gene_names=gene_names,
            seed=seed,
            lineage=lineage,
            by_lineage=by_lineage,
        )

    def validate(
        self, source: DataInput, *, regions: str | None = None, expect: Mapping[str, str] | None = None, seed: int = 0
    ) -> Outcome:
        """Says how far each state of a fit can be trusted. It fits again with markers held out or dropped and with
        each section alone, and compares replicates and your own region labels.

        Args:
            source: A result of deconvolve.
            regions: A column of your own region labels, such as a pathologist's. By default `label`, where the data
                have one.
            expect: The states expected in a region, as REGION=STATE or REGION=STATE+STATE. Each must then stand out
                there.
            seed: Seeds every random choice.
        """
        return self._call("validate", source=source, regions=regions, expect=expect, seed=seed)

    def state_expression(
        self,
        source: DataInput,
        genes: Sequence[str],
        *,
        states: Sequence[str] | None = None,
        gene_names: TableInput | None = None,
    ) -> Outcome:
        """Divides the expression of some genes among the states, in each spot.

        Args:
            source: A result of deconvolve.
            genes: The genes. Any measured gene will do.
            states: The states. All of them by default.
            gene_names: Aliases and orthologues. Default: the table kept by `littoral knowledge`.
        """
        return self._call("state_expression", source=source, genes=genes, states=states, gene_names=gene_names)

    def predict_histology(self, source: DataInput) -> Outcome:
        """Paints each spot's histology from the fit.

        Args:
            source: A result of deconvolve whose model learned from histology.
        """
        return self._call("predict_histology", source=source)

    def colocalise(
        self,
        source: DataInput,
        *,
        label: str | None = None,
        by: str | None = None,
        max_distance_um: float | None = None,
    ) -> Outcome:
        """Gives the spatial cross-correlation of each two states, in the whole tissue and within each region.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            max_distance_um: Rows further apart than this do not touch. By default five cell radii.
        """
        return self._call("colocalise", source=source, label=label, by=by, max_distance_um=max_distance_um)

    def find_contacts(
        self,
        source: DataInput,
        *,
        label: str | None = None,
        by: str | None = None,
        regions: Sequence[str] | None = None,
        max_distance_um: float | None = None,
        permutations: int = 0,
        seed: int = 0,
    ) -> Outcome:
        """Tests which types touch more often than chance, and how their contacts differ between regions.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            regions: The regions to compare, each with the others. By default all.
            max_distance_um: Rows further apart than this do not touch. By default five cell radii.
            permutations: Adds p_shuffled, the p-value from this many plain shuffles, as squidpy gives it.
            seed: Seeds every random choice.
        """
        return self._call(
            "find_contacts",
            source=source,
            label=label,
            by=by,
            regions=regions,
            max_distance_um=max_distance_um,
            permutations=permutations,
            seed=seed,
        )

    def moran(
        self,
        source: DataInput,
        *,
        features: Sequence[str] | None = None,
        label: str | None = None,
        max_distance_um: float | None = None,
        permutations: int = 0,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Ranks states or genes by Moran's I, and maps the local statistic of the leading ones.

        Args:
            source: Spots or cells, or a result made from them.
            features: The states or genes to test. By default every state and the 2,000 most variable genes.
            label: The column of cell types. By default the proportions, or else cell_type.
            max_distance_um: Rows further apart than this do not touch. By default five cell radii.
            permutations: Adds p_shuffled, the p-value from this many plain shuffles, as squidpy gives it.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "moran",
            source=source,
            features=features,
            label=label,
            max_distance_um=max_distance_um,
            permutations=permutations,
            gene_names=gene_names,
            seed=seed,
            spillover=spillover,
        )

    def cross_k(
        self,
        source: DataInput,
        feature: str,
        around: str,
        *,
        label: str | None = None,
        by: str | None = None,
        region: str | None = None,
        max_distance_um: float | None = None,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Tests at which distances two genes or states lie together, by Ripley's cross K.

        Args:
            source: Spots or cells, or a result made from them.
            feature: A state, or a gene such as a ligand. Join the subunits of a complex with +.
            around: The state, or gene such as a receptor, around which the feature is counted.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            region: Use only the rows in this region.
            max_distance_um: The furthest distance. By default ten cell radii.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "cross_k",
            source=source,
            feature=feature,
            around=around,
            label=label,
            by=by,
            region=region,
            max_distance_um=max_distance_um,
            gene_names=gene_names,
            seed=seed,
            spillover=spillover,
        )

    def distance_profiles(
        self,
        source: DataInput,
        origin: str,
        *,
        features: Sequence[str] | None = None,
        origin_share: float = 0.05,
        label: str | None = None,
        by: str | None = None,
        region: str | None = None,
        max_distance_um: float | None = None,
        gene_names: TableInput | None = None,
        spillover: bool = True,
    ) -> Outcome:
        """Follows states or genes with the distance from the nearest row that holds an origin state.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            origin: The state that distance is measured from.
            features: The states or genes to follow. By default every state.
            origin_share: A spot with more of the state than this is an origin.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            region: Take origins only from this region, such as Intratumoral.
            max_distance_um: The furthest distance. By default that of 95% of rows.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "distance_profiles",
            source=source,
            origin=origin,
            features=features,
            origin_share=origin_share,
            label=label,
            by=by,
            region=region,
            max_distance_um=max_distance_um,
            gene_names=gene_names,
            spillover=spillover,
        )

    def differential_expression(
        self,
        source: DataInput,
        *,
        by: str | None = None,
        regions: Sequence[str] | None = None,
        versus: Sequence[str] | None = None,
        cell_types: Sequence[str] | None = None,
        seed: int = 0,
        states: Sequence[str] | None = None,
        each_state: bool = False,
        spillover: bool = True,
    ) -> Outcome:
        """Finds genes that differ between zones, hubs or types within sections, allowing for spatial correlation.

        Args:
            source: A result or dataset with labels.
            by: The column of regions, or of any labels to compare. By default zone, hub or cell_type, the first
                that there is.
            regions: The regions to test, each in turn. By default all.
            versus: The regions that each is compared with. By default all the others.
            cell_types: Use only cells of these types.
            seed: Seeds every random choice.
            states: Test the own expression of each of these states of a spot fit, with composition held fixed.
            each_state: Do so for every state, unless some are named.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "differential_expression",
            source=source,
            by=by,
            regions=regions,
            versus=versus,
            cell_types=cell_types,
            seed=seed,
            states=states,
            each_state=each_state,
            spillover=spillover,
        )

    def enrichment(
        self,
        source: DataInput,
        gene_sets: TableInput | None = None,
        *,
        by: str | None = None,
        regions: Sequence[str] | None = None,
        versus: Sequence[str] | None = None,
        cell_types: Sequence[str] | None = None,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Tests gene sets between zones, hubs or types: their activity, over-representation and GSEA.

        Args:
            source: A result or dataset with labels.
            gene_sets: The gene sets, such as a GMT file.
            by: The column of regions, or of any labels to compare. By default zone, hub or cell_type, the first
                that there is.
            regions: The regions to test, each in turn. By default all.
            versus: The regions that each is compared with. By default all the others.
            cell_types: Use only cells of these types.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "enrichment",
            source=source,
            gene_sets=gene_sets,
            by=by,
            regions=regions,
            versus=versus,
            cell_types=cell_types,
            gene_names=gene_names,
            seed=seed,
            spillover=spillover,
        )

    def score_pathways(
        self,
        source: DataInput,
        gene_sets: TableInput | None = None,
        *,
        sets: Sequence[str] | None = None,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Scores gene sets in every spot or cell, against control genes of like expression.

        Args:
            source: Spots or cells, or a result made from them.
            gene_sets: The gene sets, such as a GMT file.
            sets: The names of the sets to score. By default all.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "score_pathways",
            source=source,
            gene_sets=gene_sets,
            sets=sets,
            gene_names=gene_names,
            seed=seed,
            spillover=spillover,
        )

    def pseudospace(
        self,
        source: DataInput,
        *,
        states: Sequence[str] | None = None,
        min_share: float = 0.2,
        by: str | None = None,
        regions: Sequence[str] | None = None,
        start: str | None = None,
        embedding: str | None = None,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Orders spots along their main gradient of expression, and groups the genes that follow it into modules.

        Args:
            source: Spots or cells, or a result made from them.
            states: Use only spots where these states together exceed min_share.
            min_share: The proportion that the states must exceed.
            by: The column of regions. By default zone, hub or cell_type, if there is one.
            regions: Use only the rows in these regions.
            start: The region, state or gene that is highest where the axis starts. Without it the direction is
                arbitrary.
            embedding: The per-row table that the axis runs through, or expression. By default latent for several
                sections of a fit, and otherwise expression.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "pseudospace",
            source=source,
            states=states,
            min_share=min_share,
            by=by,
            regions=regions,
            start=start,
            embedding=embedding,
            gene_names=gene_names,
            seed=seed,
            spillover=spillover,
        )

    def find_trajectory(
        self,
        source: DataInput,
        *,
        start: str | None = None,
        end: str | None = None,
        by: str | None = None,
        cell_types: Sequence[str] | None = None,
        genes: Sequence[str] | None = None,
        dissociated: DataInput | None = None,
        embedding: str | None = None,
        nodes: int | None = None,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Fits a principal tree to an embedding, and reports zones and genes along a path through it.

        Args:
            source: A result with an embedding, such as that of zones.
            start: The region where the path and pseudotime start. By default a far tip of the tree.
            end: The region where the path ends. By default the tip furthest from the start.
            by: The column of regions. By default zone, hub or cell_type, the first that there is.
            cell_types: Report expression in cells of these types only.
            genes: The genes to report. By default those that change most along the path.
            dissociated: Dissociated cells to take expression from, for genes that a panel lacks. Give their
                predicted zones, or a result with the same model's embedding.
            embedding: The per-row table to use. By default zone_embedding, or else latent.
            nodes: The number of nodes before short branches are pruned. By default it grows with the rows and
                zones.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "find_trajectory",
            source=source,
            start=start,
            end=end,
            by=by,
            cell_types=cell_types,
            genes=genes,
            dissociated=dissociated,
            embedding=embedding,
            nodes=nodes,
            gene_names=gene_names,
            seed=seed,
            spillover=spillover,
        )

    def check_quality(self, source: DataInput) -> Outcome:
        """Flags poor spots or cells within each section, poor fields of view and sections, and seams. Removes nothing.

        Args:
            source: Spots or cells.
        """
        return self._call("check_quality", source=source)

    def find_signalling(
        self,
        source: DataInput,
        interactions: TableInput | None = None,
        *,
        label: str | None = None,
        by: str | None = None,
        top_share: float = 0.05,
        permutations: int = 0,
        gene_names: TableInput | None = None,
        seed: int = 0,
        senders: Sequence[str] | None = None,
        receivers: Sequence[str] | None = None,
        secreted_um: float | None = None,
        max_distance_um: float | None = None,
        preset: Literal["default", "published"] = "default",
        spillover: bool = True,
    ) -> Outcome:
        """Tests whether one state's ligand lies near another's receptor, in the whole tissue and within each region.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            interactions: Ligands and receptors, with the subunits of a complex joined by +. A column range may say
                contact or secreted.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            top_share: The share of a region's spots, richest first, that stand for a state.
            permutations: Adds p_shuffled, the p-value from this many plain shuffles, as CellPhoneDB gives it.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            senders: The states that may send. By default all.
            receivers: The states that may receive. By default all.
            secreted_um: How far a secreted ligand reaches. By default 100 µm, and never less than to the next spot.
            max_distance_um: Rows further apart than this do not touch. By default five cell radii.
            preset: The test: between neighbours, or CellPhoneDB's as the papers use it, which ignores distance.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "find_signalling",
            source=source,
            interactions=interactions,
            label=label,
            by=by,
            top_share=top_share,
            permutations=permutations,
            gene_names=gene_names,
            seed=seed,
            senders=senders,
            receivers=receivers,
            secreted_um=secreted_um,
            max_distance_um=max_distance_um,
            preset=preset,
            spillover=spillover,
        )

    def simulate_spots(
        self,
        *,
        reference: DataInput | None = None,
        label: str = "cell_type",
        spots: int = 2500,
        sections: int = 1,
        states: int = 5,
        genes: int = 600,
        cells_per_spot: float = 10.0,
        depth: float = 4000.0,
        depth_like: DataInput | None = None,
        patch_size_um: float = 600.0,
        abundance: Mapping[str, str] | None = None,
        composition_shift: float = 0.0,
        batch_effect: float = 0.0,
        ambient: float = 0.0,
        histology: bool = False,
        seed: int = 0,
        ambient_bias: float = 0.0,
        bleeding: float = 0.0,
        mixing: float = 0.0,
        size_spread: float = 0.0,
        regional_variation: float = 0.0,
        tumour: str | None = None,
        patient_effect: float = 1.0,
        unlisted: Sequence[str] | None = None,
        marker_reference: DataInput | None = None,
    ) -> Outcome:
        """Mixes single cells into spots whose composition is known. The result can be analysed like any data; it also
        holds the truth, and markers derived from cells that are in no spot.

        Args:
            reference: Labelled single cells to mix. Synthetic cells when unset.
            label: The reference's column of cell states.
            spots: Spots in each section, on a square grid with a pitch of 100 micrometres.
            sections: How many sections.
            states: States of the synthetic cells. A reference brings its own.
            genes: Genes of the synthetic cells. A reference brings its own.
            cells_per_spot: The mean number of cells in a spot.
            depth: The median spot's total counts.
            depth_like: Real spots, whose median depth and spread of depths replace `depth`.
            patch_size_um: The distance over which composition changes.
            abundance: The relative abundance of named states; any other has 1. Zero leaves a state out of the spots
                but in the markers.
            composition_shift: How much a state's abundance differs between sections: a standard deviation of its
                logarithm.
            batch_effect: How much a gene's capture differs between sections: a standard deviation of its logarithm.
            ambient: The share of counts that drifted in from the whole section.
            histology: Also draw an H&E-like picture of each spot's true cells.
            seed: Seeds every random choice.
            ambient_bias: How far ambient RNA favours the most abundant transcripts, such as immunoglobulins: a
                power of their level.
            bleeding: The share of a spot's RNA that lands in the spots beside it.
            mixing: The share of each spot's cells drawn from the section's mean composition, so that no spot is
                pure.
            size_spread: How much RNA per cell differs between states, beyond the cells' own: a standard deviation
                of its logarithm.
            regional_variation: From 0 to 1: how far the cells of one state, and the capture of RNA, differ from
                place to place.
            tumour: The state whose expression differs by section, as tumours do by patient.
            patient_effect: How much a gene's level in that state differs: a standard deviation of its logarithm.
            unlisted: States that are in the spots and left out of the markers. The truth counts them as unassigned.
            marker_reference: Other cells with the same column of labels, from which to derive the markers.
        """
        return self._call(
            "simulate_spots",
            reference=reference,
            label=label,
            spots=spots,
            sections=sections,
            states=states,
            genes=genes,
            cells_per_spot=cells_per_spot,
            depth=depth,
            depth_like=depth_like,
            patch_size_um=patch_size_um,
            abundance=abundance,
            composition_shift=composition_shift,
            batch_effect=batch_effect,
            ambient=ambient,
            histology=histology,
            seed=seed,
            ambient_bias=ambient_bias,
            bleeding=bleeding,
            mixing=mixing,
            size_spread=size_spread,
            regional_variation=regional_variation,
            tumour=tumour,
            patient_effect=patient_effect,
            unlisted=unlisted,
            marker_reference=marker_reference,
        )

    def score_fit(self, source: DataInput, *, truth: TableInput | None = None) -> Outcome:
        """Scores a fit's proportions against the truth. Without a truth, says only how closely they follow the
        markers.

        Args:
            source: A spot fit.
            truth: Spot ids in the first column, then each state's share or number of cells. A simulation brings its
                own.
        """
        return self._call("score_fit", source=source, truth=truth)

    def audit_markers(
        self,
        source: DataInput,
        markers: TableInput,
        *,
        anchors: int = 60,
        gene_names: TableInput | None = None,
        seed: int = 0,
    ) -> Outcome:
        """Checks a marker list against the spots, without a fit. Gives each state's matched genes, how well they
        agree, its signature score and prior in every spot, and its anchor spots.

        Args:
            source: Spots.
            markers: Each state's marker genes: a file, a result that holds markers, or the name of a built-in set.
            anchors: The highest-scoring spots to keep for each state; at most a tenth of all spots.
            gene_names: Aliases and orthologues. Default: the table kept by `littoral knowledge`.
            seed: Seeds every random choice.
        """
        return self._call(
            "audit_markers", source=source, markers=markers, anchors=anchors, gene_names=gene_names, seed=seed
        )

    def derive_markers(
        self,
        source: DataInput,
        *,
        label: str = "cell_type",
        markers_per_state: int = 30,
        panel: DataInput | None = None,
        gene_names: TableInput | None = None,
        seed: int = 0,
    ) -> Outcome:
        """Derives markers from labelled single cells, and says which states cannot be told apart.

        Args:
            source: Labelled single cells.
            label: The column of cell states.
            markers_per_state: The most markers for each state.
            panel: The spots that the markers are for. Only genes that they measured are then chosen.
            gene_names: Aliases and orthologues. Default: the table kept by `littoral knowledge`.
            seed: Seeds every random choice.
        """
        return self._call(
            "derive_markers",
            source=source,
            label=label,
            markers_per_state=markers_per_state,
            panel=panel,
            gene_names=gene_names,
            seed=seed,
        )

    def find_archetypes(
        self,
        source: DataInput,
        *,
        markers: TableInput | None = None,
        archetypes: int | None = None,
        resolution: int = 100,
        community_size: int = 20,
        added_markers: int = 10,
        offered: int = 3,
        logged: bool = True,
        gene_names: TableInput | None = None,
        seed: int = 0,
    ) -> Outcome:
        """Finds the most extreme expression patterns among the spots. With markers, matches them to the states,
        refines the markers and offers the unmatched as new states; without, each becomes a state.

        Args:
            source: Spots.
            markers: The known states' marker genes.
            archetypes: How many to fit before merging. When unset, raised from the data's intrinsic dimension while
                the fit improves.
            resolution: An archetype is merged into an earlier one that is among this many nearest points; at most a
                tenth of the spots.
            community_size: The spots nearest an archetype, from which its markers are read.
            added_markers: The most markers that a matched archetype adds to its state.
            offered: How many unmatched archetypes to offer as new states.
            logged: Take logarithms first. Without them a few abundant genes decide the archetypes.
            gene_names: Aliases and orthologues. Default: the table kept by `littoral knowledge`.
            seed: Seeds every random choice.
        """
        return self._call(
            "find_archetypes",
            source=source,
            markers=markers,
            archetypes=archetypes,
            resolution=resolution,
            community_size=community_size,
            added_markers=added_markers,
            offered=offered,
            logged=logged,
            gene_names=gene_names,
            seed=seed,
        )

    def review_states(
        self,
        source: DataInput,
        *,
        accept: Sequence[str] | None = None,
        rename: Mapping[str, str] | None = None,
        drop: Sequence[str] | None = None,
    ) -> Outcome:
        """Makes a new marker list by accepting archetypes as states, and renaming or dropping states.

        Args:
            source: Archetypes, a fit, or any other result that holds markers.
            accept: Archetypes to add as states.
            rename: New names for states or archetypes. A renamed archetype is accepted, and states given one name
                become one.
            drop: States to leave out. Drop a state and give an archetype its name to replace it.
        """
        return self._call("review_states", source=source, accept=accept, rename=rename, drop=drop)

    def find_hubs(
        self,
        source: DataInput,
        *,
        model: ModelInput | None = None,
        hubs: int | None = None,
        neighbours: int = 30,
        resolution: float = 1.0,
        min_difference: float = 0.2,
        label: str | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Groups spots with a like mixture of states, or cells with like surroundings, into hubs shared by all
        sections.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            model: Earlier hubs, to assign these rows to without changing them.
            hubs: The number of hubs. By default the data decide.
            neighbours: The neighbours of each row in PhenoGraph's graph.
            resolution: Louvain's resolution: higher gives more communities.
            min_difference: Adjoining communities that differ in a smaller share of their cells are one hub. 0 gives
                plain PhenoGraph.
            label: The column of cell types. By default the proportions, or else cell_type.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "find_hubs",
            source=source,
            model=model,
            hubs=hubs,
            neighbours=neighbours,
            resolution=resolution,
            min_difference=min_difference,
            label=label,
            seed=seed,
            spillover=spillover,
        )

    def find_regions(
        self,
        source: DataInput,
        *,
        tumour_states: Sequence[str] | None = None,
        tumour_share: float | None = None,
        margin_um: float | None = None,
        label: str | None = None,
        by: str | None = None,
        preset: Literal["default", "published"] = "default",
    ) -> Outcome:
        """Traces the tumour's border, and gives each spot or cell its signed distance and its band: core, margin or
        stroma.

        Args:
            source: A result with proportions or cell types, or data with a column of types.
            tumour_states: The states that are tumour. By default what copy_number found malignant, or else the
                states with tumour, cancer, carcinoma, malignant, DCIS or LCIS in their name.
            tumour_share: Tissue with a greater share of tumour is inside the border. By default 0.5, or 0.2 of a
                hub when published.
            margin_um: How far the margin reaches from the border. By default the tumour's median depth, up to 300
                µm.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            preset: The method: a border between spots or cells, or the paper's rule for whole hubs.
        """
        return self._call(
            "find_regions",
            source=source,
            tumour_states=tumour_states,
            tumour_share=tumour_share,
            margin_um=margin_um,
            label=label,
            by=by,
            preset=preset,
        )

    def find_structures(
        self,
        source: DataInput,
        *,
        by: str | None = None,
        of: Sequence[str] | None = None,
        label: str | None = None,
        min_share: float | None = None,
        min_size: int | None = None,
        tumour_states: Sequence[str] | None = None,
        b_states: Sequence[str] | None = None,
        t_states: Sequence[str] | None = None,
    ) -> Outcome:
        """Finds each separate object of a zone, hub, type or state, such as a follicle, duct or nest, and measures it.
        With no label, it finds lymphoid aggregates.

        Args:
            source: Spots or cells with labels or proportions, and a known scale.
            by: The column that holds the label, or proportions for a state. By default the one that has it.
            of: The label that the structures are made of. Several count as one. By default B and T cells.
            label: The column of cell types, for each structure's composition. By default the proportions, or else
                cell_type.
            min_share: A structure is where the label's local share is above this. By default the level that fits
                each section best.
            min_size: The fewest cells or spots of the label in a structure. By default 10 cells or one spot; in an
                aggregate, 50 or two.
            tumour_states: The states that are tumour. By default the border that find_regions traced, or would
                trace.
            b_states: The states that are B cells, for lymphoid aggregates. By default they are told by their names
                or markers.
            t_states: The same for T cells.
        """
        return self._call(
            "find_structures",
            source=source,
            by=by,
            of=of,
            label=label,
            min_share=min_share,
            min_size=min_size,
            tumour_states=tumour_states,
            b_states=b_states,
            t_states=t_states,
        )

    def measure_composition(
        self,
        source: DataInput,
        *,
        label: str | None = None,
        by: str | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Gives each region's states and marker genes, and each section's regions.

        Args:
            source: A result with zones, hubs, proportions or cell types.
            label: The column of cell types. By default the proportions, or else cell_type.
            by: The column of regions. By default zone or hub, if there is one.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call("measure_composition", source=source, label=label, by=by, seed=seed, spillover=spillover)

    def tessellate(self, source: DataInput, *, by: str | None = None, max_distance_um: float | None = None) -> Outcome:
        """Measures each row's Voronoi tile, and draws the tiles.

        Args:
            source: Spots or cells, or a result made from them.
            by: The column that colours the tiles. By default zone, hub or cell_type, or else the tile's area.
            max_distance_um: Rows further apart than this do not touch. By default five cell radii.
        """
        return self._call("tessellate", source=source, by=by, max_distance_um=max_distance_um)

    def tumour_heterogeneity(
        self,
        source: DataInput,
        tumour_states: Sequence[str],
        *,
        anchors: int = 60,
        group: str | None = None,
        seed: int = 0,
    ) -> Outcome:
        """Finds each section's tumour anchors and their markers, and compares them between patients and groups.

        Args:
            source: A result with proportions.
            tumour_states: The states that are tumour.
            anchors: The most anchors for each state and section. Never more than a tenth of a section.
            group: The column that gives each section's subtype or arm. By default group, if there is one.
            seed: Seeds every random choice.
        """
        return self._call(
            "tumour_heterogeneity", source=source, tumour_states=tumour_states, anchors=anchors, group=group, seed=seed
        )

    def copy_number(
        self,
        source: DataInput,
        *,
        gene_positions: TableInput | None = None,
        normal: Sequence[str] | None = None,
        by: str | None = None,
        clones: int | None = None,
        window: int = 101,
        gene_names: TableInput | None = None,
        seed: int = 0,
        preset: Literal["default", "published"] = "default",
        spillover: bool = True,
    ) -> Outcome:
        """Gives each row's share of malignant cells, apart from normal epithelium, and a call. Infers gains and losses
        along the genome from expression, and finds each patient's clones if there are any.

        Args:
            source: Spots or cells, or better a result with their proportions or cell types.
            gene_positions: Each gene's chromosome and start, for the data's species. Without them, only `normal`
                can tell malignant cells.
            normal: The states, or the labels of the column by, that are normal. By default each patient's tissue
                that is least aneuploid against an atlas of normal cells.
            by: The column that holds the normal labels. By default normal names states of a fit, or else cell
                types.
            clones: The most clones for a patient. By default the data decide. When published, exactly this many: by
                default 3.
            window: The genes in each running window.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            preset: The method: clones that pass a test for runs, or inferCNV's smoothing and a set number of
                groups.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "copy_number",
            source=source,
            gene_positions=gene_positions,
            normal=normal,
            by=by,
            clones=clones,
            window=window,
            gene_names=gene_names,
            seed=seed,
            preset=preset,
            spillover=spillover,
        )

    def map_clones(
        self, source: DataInput, clonotypes: TableInput, *, states: Sequence[str] | None = None, clones: int = 10
    ) -> Outcome:
        """Maps T-cell clonotypes, and compares the states found with each of the largest.

        Args:
            source: A result with proportions.
            clonotypes: A row for each call: barcode, clonotype (or MiXCR's aaSeqCDR3 or cloneId), and optionally
                count and section.
            states: The states to compare, such as those of T cells. By default all.
            clones: The number of clonotypes to map and test.
        """
        return self._call("map_clones", source=source, clonotypes=clonotypes, states=states, clones=clones)

    def check_mixing(
        self,
        source: DataInput,
        *,
        batch: str = "section",
        embedding: str | None = None,
        neighbours: int = 30,
        seed: int = 0,
    ) -> Outcome:
        """Measures how well an embedding mixes sections, and whether it over-corrects by mixing rows that differ.

        Args:
            source: A result of several sections, with an embedding.
            batch: The column whose labels should mix.
            embedding: The per-row table to use. By default latent or cell_latent, or else zone_embedding.
            neighbours: The neighbours of each row.
            seed: Seeds every random choice.
        """
        return self._call(
            "check_mixing", source=source, batch=batch, embedding=embedding, neighbours=neighbours, seed=seed
        )

    def measure_association(
        self,
        source: DataInput,
        x: Sequence[str],
        y: Sequence[str],
        *,
        gene_names: TableInput | None = None,
        seed: int = 0,
        spillover: bool = True,
    ) -> Outcome:
        """Measures dependence of any shape between two variables: MIC for numbers, adjusted mutual information for
        labels.

        Args:
            source: A result or dataset.
            x: Columns, states or genes; or histology, the darkness of the image under each row.
            y: The variables that each of x is set against.
            gene_names: A table of aliases and orthologues, for genes named otherwise than in the data.
            seed: Seeds every random choice.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "measure_association", source=source, x=x, y=y, gene_names=gene_names, seed=seed, spillover=spillover
        )

    def compare_imaging(
        self,
        source: DataInput,
        cells: DataInput,
        *,
        label: str | None = None,
        section: str | None = None,
        landmarks: TableInput | None = None,
        affine: Sequence[float] | None = None,
        type_states: TableInput | None = None,
        diameter: float | None = None,
        max_unannotated: float = 0.0,
        seed: int = 0,
    ) -> Outcome:
        """Registers imaged cells (Xenium, CODEX) to spots, and compares their composition with the proportions.

        Args:
            source: A result with proportions.
            cells: One section of imaged cells, with their types.
            label: The cells' column of types. By default cell_type.
            section: The section of spots that was imaged, if there are several.
            landmarks: Three or more points in both frames: cell_x, cell_y, spot_x, spot_y.
            affine: Six numbers a to f that take cells to spots: x' = ax + by + c, y' = dx + ey + f. With neither
                these nor landmarks, the two images are registered by SIFT.
            type_states: The state of each cell type: cell_type, state. By default the state of the same name.
            diameter: A spot's width, in the unit of the spots' positions. By default the instrument's.
            max_unannotated: The largest share of a compared spot's cells that may have no state.
            seed: Seeds every random choice.
        """
        return self._call(
            "compare_imaging",
            source=source,
            cells=cells,
            label=label,
            section=section,
            landmarks=landmarks,
            affine=affine,
            type_states=type_states,
            diameter=diameter,
            max_unannotated=max_unannotated,
            seed=seed,
        )

    def umap(
        self,
        source: DataInput,
        *,
        embedding: str | None = None,
        neighbours: int = 45,
        min_distance: float = 0.5,
        seed: int = 0,
        reference: DataInput | None = None,
    ) -> Outcome:
        """Lays out an embedding in two dimensions, for display.

        Args:
            source: A result with an embedding.
            embedding: The per-row table to use. By default latent or cell_latent, or else zone_embedding.
            neighbours: The neighbours of each row.
            min_distance: How close rows may lie in the layout.
            seed: Seeds every random choice.
            reference: Cells to lay out in the same UMAP, such as the scRNA-seq reference, annotated with this
                result as the model.
        """
        return self._call(
            "umap",
            source=source,
            embedding=embedding,
            neighbours=neighbours,
            min_distance=min_distance,
            seed=seed,
            reference=reference,
        )

    def latent_density(
        self,
        source: DataInput,
        case: str,
        *,
        control: str | None = None,
        group: str | None = None,
        embedding: str | None = None,
        seed: int = 0,
    ) -> Outcome:
        """Shows where in a UMAP one group is denser than another, overall and by cell type. Descriptive only.

        Args:
            source: A result with an embedding, or with its UMAP.
            case: The group whose density counts as positive.
            control: The group that it is compared with. By default all the rest.
            group: The column of groups. By default group, or else section.
            embedding: The per-row table to use. By default zone_embedding, or else latent.
            seed: Seeds every random choice.
        """
        return self._call(
            "latent_density", source=source, case=case, control=control, group=group, embedding=embedding, seed=seed
        )

    def find_zones(
        self,
        source: DataInput,
        *,
        zones: int | None = None,
        scale_um: float | None = None,
        model: ModelInput | None = None,
        preset: Literal["default", "published"] = "default",
        gene_names: TableInput | None = None,
        seed: int = 0,
        batch: str | None = None,
        exclude_genes: Sequence[str] | None = None,
        reference: DataInput | None = None,
        label: str | None = None,
        spillover: bool = True,
    ) -> Outcome:
        """Gives each cell or spot a zone and a confidence, with one set of zones for all sections.

        Args:
            source: Cells or spots with coordinates, or a result on them.
            zones: How many zones. By default the most stable number. Coarser and finer levels come with it.
            scale_um: The radius of a cell's neighbourhood, in micrometres. By default it is estimated.
            model: An earlier result of zones, or its exported model, to apply unchanged.
            preset: The configuration: what measures best, or the paper's.
            gene_names: A table of aliases and orthologues, for a model whose genes are named otherwise than in the
                data.
            seed: Seeds every random choice.
            batch: A column of batches, such as slides or runs, whose differences should not shape the zones.
                Sections of like tissue are corrected without it.
            exclude_genes: Genes that should not shape the zones.
            reference: With the published preset: labelled scRNA-seq, with which the tissue shares its embedding.
            label: The reference's column of cell types. By default cell_type.
            spillover: Allow for spill-over between neighbouring cells when genes are read. Without it, counts are
                taken as they are.
        """
        return self._call(
            "find_zones",
            source=source,
            zones=zones,
            scale_um=scale_um,
            model=model,
            preset=preset,
            gene_names=gene_names,
            seed=seed,
            batch=batch,
            exclude_genes=exclude_genes,
            reference=reference,
            label=label,
            spillover=spillover,
        )

    def predict_zones(
        self, source: DataInput, tissue: DataInput, *, gene_names: TableInput | None = None, seed: int = 0
    ) -> Outcome:
        """Predicts, from expression alone, the zone that each dissociated cell came from.

        Args:
            source: Dissociated cells, such as scRNA-seq.
            tissue: A result of zones on tissue of the same kind.
            gene_names: A table of aliases and orthologues, for genes named otherwise in the tissue.
            seed: Seeds every random choice.
        """
        return self._call("predict_zones", source=source, tissue=tissue, gene_names=gene_names, seed=seed)
