"""Where the device's time goes, and tuning what takes it."""
