//! Applies `CUDA_VISIBLE_DEVICES` to NVIDIA adapters, which Vulkan would show regardless.

use crate::backend::select::Uuid;

/// The indices of the `adapters`, given in bus order, that `list` leaves visible.
///
/// The CUDA driver's own answer holds where there is one. Otherwise the list is read as CUDA reads
/// it: ordinals or `GPU-` prefixes of UUIDs, up to the first entry that names no device.
pub fn visible(list: &str, cuda: Option<&[Uuid]>, adapters: &[Option<Uuid>]) -> Vec<usize> {
    if let Some(cuda) = cuda.filter(|_| adapters.iter().all(Option::is_some)) {
        return cuda.iter().filter_map(|uuid| adapters.iter().position(|adapter| *adapter == Some(*uuid))).collect();
    }
    let find = |entry: &str| match entry.strip_prefix("GPU-") {
        Some(prefix) => {
            let prefix = prefix.replace('-', "").to_ascii_lowercase();
            let has_prefix = |uuid: Uuid| format!("{:032x}", u128::from_be_bytes(uuid)).starts_with(&prefix);
            let mut matches = (0..adapters.len()).filter(|&index| adapters[index].is_some_and(has_prefix));
            matches.next().filter(|_| matches.next().is_none())
        }
        None => entry.parse().ok().filter(|&index| index < adapters.len()),
    };
    let mut indices = Vec::new();
    for index in list.split(',').map_while(|entry| find(entry.trim())) {
        if !indices.contains(&index) {
            indices.push(index);
        }
    }
    indices
}

#[cfg(test)]
mod tests {
    use super::visible;

    const ADAPTERS: [Option<[u8; 16]>; 2] = [Some([0xab; 16]), Some([0x0c; 16])];

    #[test]
    fn reads_the_list_as_cuda_does() {
        let cases: [(&str, &[usize]); 9] = [
            ("", &[]),
            ("-1", &[]),
            ("7", &[]),
            ("1", &[1]),
            ("1, 0", &[1, 0]),
            ("0,-1,1", &[0]),
            ("GPU-0C0c0c0c-0c0c", &[1]),
            ("GPU-", &[]),
            ("MIG-abababab", &[]),
        ];
        for (list, expected) in cases {
            assert_eq!(visible(list, None, &ADAPTERS), expected, "{list:?}");
        }
    }

    #[test]
    fn the_drivers_numbering_wins_over_bus_order() {
        assert_eq!(visible("0", Some(&[[0x0c; 16]]), &ADAPTERS), [1]);
    }
}
