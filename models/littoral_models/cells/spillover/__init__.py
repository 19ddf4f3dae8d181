"""The one model of spill-over between segmented cells."""
