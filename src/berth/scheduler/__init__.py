"""The scheduler: object changes in, scheduling results out. It opens no socket and reads no clock."""
