"""The dashboard's client. A run is written to a spool on disk, and a process of its own sends that on."""
