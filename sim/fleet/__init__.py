"""Self-hosted engines: replicas, their memory and their routers."""
