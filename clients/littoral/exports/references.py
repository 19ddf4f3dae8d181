"""The works that methods sentences cite, by the "Author et al. YEAR" that they use."""

import re

# Also "Author and Other, 1994", "Author (1977)" and "Author's (1977)".
CITATION = re.compile(r"([A-Z][\w-]+(?: et al\.| and [A-Z][\w-]+)?)(?:'s)?,? \(?((?:19|20)\d\d)\b")
REFERENCES = {
    "Anders and Huber 2010": "Anders S, Huber W (2010). Differential expression analysis for sequence count data. "
    "Genome Biology 11:R106. doi:10.1186/gb-2010-11-10-r106",
    "Anselin 1995": "Anselin L (1995). Local indicators of spatial association—LISA. Geographical Analysis 27:93–115. "
    "doi:10.1111/j.1538-4632.1995.tb00338.x",
    "Benjamini and Hochberg 1995": "Benjamini Y, Hochberg Y (1995). Controlling the false discovery rate: a practical "
    "and powerful approach to multiple testing. Journal of the Royal Statistical Society B 57:289–300. "
    "doi:10.1111/j.2517-6161.1995.tb02031.x",
    "Cliff and Ord 1981": "Cliff AD, Ord JK (1981). Spatial Processes: Models and Applications. London: Pion.",
    "Clifford et al. 1989": "Clifford P, Richardson S, Hémon D (1989). Assessing the significance of the correlation "
    "between two spatial processes. Biometrics 45:123–134. doi:10.2307/2532039",
    "Cox 1972": "Cox DR (1972). Regression models and life-tables. Journal of the Royal Statistical Society B "
    "34:187–220.",
    "Cutler and Breiman 1994": "Cutler A, Breiman L (1994). Archetypal analysis. Technometrics 36:338–347.",
    "Danaher et al. 2022": "Danaher P, et al. (2022). Advances in mixed cell deconvolution enable quantification of "
    "cell types in spatial transcriptomic data. Nature Communications 13:385. doi:10.1038/s41467-022-28020-5",
    "Derrick et al. 2017": "Derrick B, Russ B, Toher D, White P (2017). Test statistics for the comparison of means "
    "for two samples which include both paired observations and independent observations. Journal of Modern Applied "
    "Statistical Methods 16(1).",
    "Dutilleul 1993": "Dutilleul P (1993). Modifying the t test for assessing the correlation between two spatial "
    "processes. Biometrics 49:305–314.",
    "Efremova et al. 2020": "Efremova M, Vento-Tormo M, Teichmann SA, Vento-Tormo R (2020). CellPhoneDB: inferring "
    "cell–cell communication from combined expression of multi-subunit ligand–receptor complexes. Nature Protocols "
    "15:1484–1506. doi:10.1038/s41596-020-0292-x",
    "Erion et al. 2021": "Erion G, Janizek JD, Sturmfels P, Lundberg SM, Lee SI (2021). Improving performance of deep "
    "learning models with axiomatic attribution priors and expected gradients. Nature Machine Intelligence "
    "3:620–631. doi:10.1038/s42256-021-00343-w",
    "Haghverdi et al. 2015": "Haghverdi L, Buettner F, Theis FJ (2015). Diffusion maps for high-dimensional "
    "single-cell analysis of differentiation data. Bioinformatics 31:2989–2998. doi:10.1093/bioinformatics/btv325",
    "Hastie and Stuetzle 1989": "Hastie T, Stuetzle W (1989). Principal curves. Journal of the American Statistical "
    "Association 84:502–516.",
    "He et al. 2024": "He S, Jin Y, Nazaret A, et al. (2024). Starfysh integrates spatial transcriptomic and "
    "histologic data to reveal heterogeneous tumor–immune hubs. Nature Biotechnology. doi:10.1038/s41587-024-02173-8",
    "Kaplan and Meier 1958": "Kaplan EL, Meier P (1958). Nonparametric estimation from incomplete observations. "
    "Journal of the American Statistical Association 53:457–481.",
    "Levine et al. 2015": "Levine JH, Simonds EF, Bendall SC, et al. (2015). Data-driven phenotypic dissection of AML "
    "reveals progenitor-like cells that correlate with prognosis. Cell 162:184–197. doi:10.1016/j.cell.2015.05.047",
    "Mao et al. 2015": "Mao Q, Yang L, Wang L, Goodison S, Sun Y (2015). SimplePPT: a simple principal tree "
    "algorithm. SIAM International Conference on Data Mining, 792–800. doi:10.1137/1.9781611974010.89",
    "McInnes et al. 2018": "McInnes L, Healy J, Melville J (2018). UMAP: uniform manifold approximation and "
    "projection for dimension reduction. arXiv:1802.03426",
    "Minka 2001": "Minka TP (2001). Expectation propagation for approximate Bayesian inference. Proceedings of the "
    "Seventeenth Conference on Uncertainty in Artificial Intelligence, 362–369.",
    "Moran 1950": "Moran PAP (1950). Notes on continuous stochastic phenomena. Biometrika 37:17–23.",
    "Otsu 1979": "Otsu N (1979). A threshold selection method from gray-level histograms. "
    "IEEE Transactions on Systems, Man, and Cybernetics 9:62–66.",
    "Reshef et al. 2011": "Reshef DN, et al. (2011). Detecting novel associations in large data sets. Science "
    "334:1518–1524.",
    "Ripley 1977": "Ripley BD (1977). Modelling spatial patterns. Journal of the Royal Statistical Society B "
    "39:172–212.",
    "Simes 1986": "Simes RJ (1986). An improved Bonferroni procedure for multiple tests of significance. Biometrika "
    "73:751–754. doi:10.1093/biomet/73.3.751",
    "Smyth 2004": "Smyth GK (2004). Linear models and empirical Bayes methods for assessing differential expression "
    "in microarray experiments. Statistical Applications in Genetics and Molecular Biology 3:Article 3. "
    "doi:10.2202/1544-6115.1027",
    "Subramanian et al. 2005": "Subramanian A, et al. (2005). Gene set enrichment analysis: a knowledge-based "
    "approach for interpreting genome-wide expression profiles. Proceedings of the National Academy of Sciences "
    "102:15545–15550. doi:10.1073/pnas.0506580102",
    "Tirosh et al. 2016": "Tirosh I, et al. (2016). Dissecting the multicellular ecosystem of metastatic melanoma by "
    "single-cell RNA-seq. Science 352:189–196. doi:10.1126/science.aad0501",
    "Vinh et al. 2010": "Vinh NX, Epps J, Bailey J (2010). Information theoretic measures for clusterings comparison: "
    "variants, properties, normalization and correction for chance. Journal of Machine Learning Research "
    "11:2837–2854.",
    "Wolf et al. 2018": "Wolf FA, Angerer P, Theis FJ (2018). SCANPY: large-scale single-cell gene expression data "
    "analysis. Genome Biology 19:15. doi:10.1186/s13059-017-1382-0",
    "Zhao et al. 2024": "Zhao PA, Garber J, Gustafson C, et al. (2024). SPARROW reveals cell states and functions "
    "influenced by microenvironment zones in complex tissues. bioRxiv. doi:10.1101/2024.04.05.588159",
}


def citations_in(text: str) -> set[str]:
    return {f"{authors} {year}" for authors, year in CITATION.findall(text)}


def references_in(text: str) -> list[str]:
    """Those that the text cites, by author."""
    return [REFERENCES[key] for key in sorted(citations_in(text) & REFERENCES.keys())]
