"Scaled down from {line}. Faults that need 2^31 elements or more can't show at this size.":
  "由 {line} 缩小而来。需要 2^31 个或更多元素才会出现的问题在此规模下无法暴露。"
