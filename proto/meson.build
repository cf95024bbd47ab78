proto_sources = []
proto_sources += files('hash.c', 'wire.c')
proto_sources += files('band.c', 'claims.c', 'job.c', 'pace.c', 'replica.c', 'update.c')
proto_sources += files('swarm/agreement.c', 'swarm/deal.c', 'swarm/dialler.c', 'swarm/ending.c', 'swarm/gossip.c',
  'swarm/joining.c', 'swarm/links.c', 'swarm/manifest.c', 'swarm/revoked.c', 'swarm/roster.c', 'swarm/rounds.c',
  'swarm/missing.c', 'swarm/swarm.c', 'swarm/transfer.c')
proto_sources += files('layout.c', 'recipe.c')
proto_sources += files('body.c', 'combine.c', 'encoder.c', 'entropy.c', 'ledger.c', 'transform.c')
proto_sources += files('shape.c', 'spec.c')
proto_libraries = [kernels, dependency('libsodium'), dependency('msgpack'), dependency('libzstd')]
proto_sources += files('invite.c', 'keys.c')
proto_libraries += [dependency('libutf8proc')]
proto = declare_dependency(
  link_with: static_library('proto', proto_sources, dependencies: proto_libraries),
  dependencies: proto_libraries)
