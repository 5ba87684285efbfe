"""What operators lower to and targets run: tasks, their programs, their axes, and memory planning."""
