"""From a call to the kernels that it runs, and to their source. Every excerpt is read at run time."""
