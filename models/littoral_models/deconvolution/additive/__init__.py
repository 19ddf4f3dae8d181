"""The default method: an additive model of counts. docs/methods/deconvolution.md has its equations."""
