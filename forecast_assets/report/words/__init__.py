"""What the stored tables say, in sentences. The terminal, the page and the workbook share them."""
