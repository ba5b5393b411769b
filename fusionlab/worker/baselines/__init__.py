"""What nvFuser is compared with: the torch reference, for values and as eager PyTorch."""
