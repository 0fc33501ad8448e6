/* Indices into uregs[]. */
