//! Reading the numbers and names of block devices.

use super::access::Pointer;
use crate::build::{Builder, Text};
use crate::ir::{Operand, Width};

/// The low bits of a device number, as the kernel holds one.
pub const MINOR_BITS: u8 = 20;
pub const SECTOR_SHIFT: u32 = 9;
/// `DISK_NAME_LEN`, and room for a partition's suffix.
pub const NAME_SIZE: u32 = 40;

impl Builder<'_> {
    /// 0 for a whole disk.
    pub fn partition_number(&self, device: Pointer) -> Operand {
        self.and(self.field(device, "bd_partno|__bd_flags.counter"), 0xff)
    }

    /// The device's name as in `/dev`: `sda`, `sda2`, `nvme0n1p2`.
    pub fn device_name(&self, device: Pointer) -> Text {
        let name = self.scratch(NAME_SIZE);
        self.routine(
            "device_name",
            [self.address(device), name],
            |[device, name]| {
                let device = self.pointer(device, "block_device");
                let disk_name =
                    self.address(self.inside(self.follow(device, "bd_disk"), "disk_name"));
                let size = self.peek_text(self.scratch_at(name, NAME_SIZE), 32, disk_name);
                let number = self.partition_number(device);
                self.return_if(number.zero(), 0);
                self.return_if(size.less(2), 0);
                let end = self.cell(self.add(name, self.sub(size, 1)));
                let append = |character| {
                    let at = self.get(end);
                    self.store(self.scratch_at(at, 2), 0, Width::W16, character);
                    self.set(end, self.add(at, 1));
                };
                let last = self.load(self.scratch_at(self.sub(self.get(end), 1), 1), 0, Width::W8);
                self.when(self.sub(last, b'0').below(10), || append(b'p'.into()));
                for power in [100, 10, 1] {
                    self.when(!number.below(power), || {
                        append(self.add(self.urem(self.udiv(number, power), 10), b'0'))
                    });
                }
                0.into()
            },
        );
        Text::scratch(name, NAME_SIZE)
    }
}
