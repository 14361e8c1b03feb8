"""Programs from sensors, scans, boosted trees and the losses of networks."""
