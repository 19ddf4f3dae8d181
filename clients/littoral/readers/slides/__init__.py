"""Images too large to hold: stains under cells, and the nuclei in them. Only what is drawn or counted is kept."""
