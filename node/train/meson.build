node_sources += files('schedule.c')
node_sources += files('host_array.c', 'outer.c', 'outer_saved.c', 'sweep.c')
node_sources += files('stride.c')
node_sources += files('assess.c', 'batches.c', 'board.c', 'checkpoint.c', 'timesheet.c', 'trainer.c', 'workshop.c')
