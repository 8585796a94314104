"""What tt-train scripts share: data, configs, schedulers and small utilities. Import each module by its path."""
