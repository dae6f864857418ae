"""moto, sealed off from AWS and sped up, for the Sandbox and the local stage."""
