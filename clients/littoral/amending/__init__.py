"""Carry a change of labels or of rows through every output, by what each declares in `littoral.store.meanings`."""
