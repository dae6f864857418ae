"""Running users' code and stopping it. Nothing here knows of the table."""
