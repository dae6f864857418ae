"""What a worker does with one wake-up. Start at main.py."""
