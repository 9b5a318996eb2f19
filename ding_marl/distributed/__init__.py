"""Ray: rollout workers, and a sweep's runs as Tune trials. Importing this package does not import Ray."""
