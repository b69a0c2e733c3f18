"""Stand-alone programs that run inside the job's own processes. Each is written out as a file."""
