"""All that touches Hydra or a user's file. It ends in one `JobConfig` for each job."""
