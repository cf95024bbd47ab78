wrapped = []
foreach name : ['hs_batches_next', 'hs_board_await_orders', 'hs_now', 'time', 'fflush', 'fsync', 'mkdir', 'pwrite64',
    'remove', 'hs_outer_save', 'hs_model_step', 'hs_encode_tile', 'hs_update_draft', 'hs_net_send']
  wrapped += '-Wl,--wrap=' + name
endforeach
executable('hearsay-rigged', 'rig.c', objects: hearsay.extract_all_objects(recursive: false), dependencies: node,
  link_args: wrapped)
