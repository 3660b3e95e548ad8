"""What is done with a job: prepare, run, submit, verify, init and report."""
