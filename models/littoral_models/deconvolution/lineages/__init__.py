"""Fine states within lineages: the lineages are fitted first, and then each is split."""
