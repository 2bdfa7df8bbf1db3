"""One function for each command: it calls a job, and shows the answer as text or JSON."""
