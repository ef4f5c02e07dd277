"The side {side} is broken on this machine, so nothing was compared: it fails a 2×2 matrix product, forward and backward ({reason}). Check its installation, its driver and any plugins, then run: opdiff doctor {side}":
  "{side} 在本机无法正常工作，因此没有做任何比较：它连 2×2 矩阵乘法的前向和反向都无法完成（{reason}）。请检查其安装、驱动和插件，然后运行：opdiff doctor {side}"
