unit_tests += [
  ['listener', [http_dep]],
  ['reply_parser', [http_dep]],
  ['server', [http_dep]],
  ['socket', [http_dep]],
  ['syntax', [http_dep]],
  ['url', [http_dep]],
  ['websocket', [http_dep]],
]
