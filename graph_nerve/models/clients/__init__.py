"""How requests travel to each kind of server."""
