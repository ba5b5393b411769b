"""Recording the schedules that users write by hand, in both of nvFuser's spellings."""
