"""The run directory. Every file is append-only with one writer, so that it can lie on NFS."""
