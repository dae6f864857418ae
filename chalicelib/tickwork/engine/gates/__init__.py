"""What a run may have to wait for."""
