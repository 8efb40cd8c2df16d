"""The standard workloads and the shipped tuning records."""
