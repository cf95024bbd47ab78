cli_sources = files('bench_codec.c', 'bench_train.c', 'call.c', 'eval.c', 'export.c', 'generate.c', 'inference.c',
  'invite.c', 'join.c', 'launch.c', 'main.c', 'owner.c', 'plan.c', 'report.c', 'revoke.c', 'several.c', 'sim.c',
  'start.c', 'status.c', 'tokenize.c')
