"""Training a `LanguageModel`: BLAS for the matrix products, and the shared cells, masks and penalties between them.

Arrays run over (step, row of the batch, unit). The units are the lanes, so every width is padded to whole vectors. The
padding's weights start at zero, which keeps its states and gradients at zero.
"""
