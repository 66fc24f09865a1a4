"""What every layer shares: errors, configs, records, findings and the table of causes."""
