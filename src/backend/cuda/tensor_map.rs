//! TMA descriptors, for `Tiles` arguments.

use std::ptr;

use super::context::{Context, call};
use super::sys::types::*;
use crate::backend::View;
use crate::error::{Result, require};

/// A tile is this many rows, each one swizzle span wide.
const TILE_ROWS: u32 = 64;
const SWIZZLE_BYTES: usize = 128;

/// Describes a `[batch, rows, columns]` view. Loads past its edges give zeros; stores are dropped.
pub fn encode(context: &Context, address: CUdeviceptr, view: View<'_>) -> Result<CUtensorMap> {
    let View { shape, strides, element_bytes, .. } = view;
    require!(shape.len() == 3 && (strides[2] == 1 || shape[2] == 1), "tiles need three axes, the last one contiguous");
    // The stride of an axis of length one is never used, but the driver checks it all the same.
    let pitch = |axis: usize| if shape[axis] == 1 { 16 } else { (strides[axis] * element_bytes) as u64 };
    let (sizes, pitches) = ([shape[2], shape[1], shape[0]].map(|size| size as u64), [pitch(1), pitch(0)]);
    require!(
        [address, pitches[0], pitches[1]].iter().all(|bytes| bytes.is_multiple_of(16)),
        "tiles need rows aligned to 16 bytes"
    );

    let data_type = match element_bytes {
        1 => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT8,
        2 => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        4 => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        _ => CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT64,
    };
    require!(element_bytes <= 8, "tiles hold elements of up to 8 bytes");
    let tile = [(SWIZZLE_BYTES / element_bytes) as u32, TILE_ROWS, 1];
    let mut map = CUtensorMap::default();
    // SAFETY: the arrays have the lengths that rank 3 needs; the address is only recorded.
    unsafe {
        call!(
            context,
            cuTensorMapEncodeTiled(
                &mut map,
                data_type,
                3,
                ptr::without_provenance_mut(address as usize),
                sizes.as_ptr(),
                pitches.as_ptr(),
                tile.as_ptr(),
                [1; 3].as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        )
    }?;
    Ok(map)
}
