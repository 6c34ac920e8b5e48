"""Azure ML's files and commands, translated into environments, batch jobs and workflows."""
