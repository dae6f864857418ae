"""What users read: lists, health, the forecast and logs."""
