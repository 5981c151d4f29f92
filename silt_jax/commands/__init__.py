"""The file-to-file operations that `silt` and the server share: detection, removal and export."""
