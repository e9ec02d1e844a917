"""The web page: what waits for a person, the runs, their reports, and forms that start one."""
