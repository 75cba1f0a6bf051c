foreach name : ['account', 'change_log', 'command', 'hosts', 'output', 'tar']
  unit_tests += [[name, [agent_logic_dep]]]
endforeach
