"""cuSPARSE: the generic API, and the older routines for CSR and BSR matrices that programs still call."""
