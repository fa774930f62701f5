mine_fp32:
  prepare: ./mine.py:prepare
  options: {upcast: true}
