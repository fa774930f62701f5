summary: Softmax over rows
module: ./softmax.py:SCENARIO
backends: ["./softmax.py:stock"]
presets:
  full: [{rows: 1k..64k}]
  small: [{rows: [8, 64]}]
