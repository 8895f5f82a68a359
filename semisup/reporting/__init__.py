"""Tables, plots and pages built from the files of completed runs."""
