// Mesa's stand-in for Mali's kernel driver has no fences, and rusticl aborts without them.
int open(const char *path, int flags, ...);

int drmSyncobjExportSyncFile(int device, unsigned handle, int *file) {
    *file = open("/dev/null", 0);
    return 0;
}

int drmSyncobjImportSyncFile(void) { return 0; }

int drmSyncobjWait(void) { return 0; }
