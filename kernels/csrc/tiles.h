// Causal attention for one KV head and one band of query rows. attention.h includes this file once for each
// instruction set, with kLanes, kVectors and kBroadcasts chosen to fill its registers.
//
// Both products are computed transposed, with query rows along the vector lanes. K and V are then only ever
// broadcast, so the long operands need no transposing, and softmax needs no reduction across lanes.

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));

constexpr int kTileRows = kLanes * kVectors;

inline Vec splat(float value) { return value - Vec{}; }
inline Vec greater(Vec a, Vec b) { return a > b ? a : b; }

// 2^x for x <= 0, and exactly 0 far below, where denormals would be slow.
inline Vec exp2(Vec x) {
    constexpr float kRounder = 12582912.f + 127;  // 1.5 * 2^23 pushes out the fraction; 127 is the exponent's bias
    const Vec rounded = x + kRounder;
    const Vec f = x - (rounded - kRounder);
    // The Taylor series of 2^f, good to 2e-7 on [-1/2, 1/2].
    Vec p = f * 1.5403530e-4f + 1.3333558e-3f;
    p = ((((p * f + 9.6181291e-3f) * f + 5.5504109e-2f) * f + 2.4022651e-1f) * f + 6.9314718e-1f) * f + 1.f;
    using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
    return x < -80.f ? Vec{} : p * reinterpret_cast<Vec>(reinterpret_cast<Bits>(rounded) << 23);
}

// Up to kTileRows query rows. Arrays are [dimension][vector], as wide as the tile is.
struct alignas(64) Tile {
    Vec q[kMaxDim * kVectors], out[kMaxDim * kVectors];
    Vec max[kVectors], sum[kVectors];
    Ints last_key[kVectors];
    int vectors, first_hidden, keys;  // some row cannot see `first_hidden`, and none sees `keys`
};

// c[i] = c[i] * keep + the sum over n of a[i][n] * b[n], for kBroadcasts values of i, held in registers.
template <int V, bool kAccumulates>
inline void multiply(const float* a, ptrdiff_t i_stride, ptrdiff_t n_stride, const Vec* b, int count, Vec* c,
                     const Vec* keep) {
    Vec sums[kBroadcasts][V];
    for (int i = 0; i < kBroadcasts; ++i)
        for (int v = 0; v < V; ++v) sums[i][v] = kAccumulates ? c[i * V + v] * keep[v] : Vec{};
#pragma GCC unroll 4
    for (int n = 0; n < count; ++n, a += n_stride, b += V)
#pragma GCC unroll 8
        for (int i = 0; i < kBroadcasts; ++i)
#pragma GCC unroll 4
            for (int v = 0; v < V; ++v) sums[i][v] += a[i * i_stride] * b[v];
    for (int i = 0; i < kBroadcasts; ++i)
        for (int v = 0; v < V; ++v) c[i * V + v] = sums[i][v];
}

// Takes one block of keys, which starts at `first`, into a tile's running softmax.
template <int V, int D>
void absorb(Tile& tile, const float* k, const float* packed_v, int first) {
    const int count = std::min(kBlockKeys, tile.keys - first);
    Vec scores[kBlockKeys * V], keep[V];
    for (int key = 0; key < count; key += kBroadcasts)
        multiply<V, false>(k + key * D, D, 1, tile.q, D, scores + key * V, nullptr);
    for (int key = std::max(tile.first_hidden - first, 0); key < count; ++key)
        for (int v = 0; v < V; ++v)
            scores[key * V + v] = tile.last_key[v] < first + key ? splat(kHidden) : scores[key * V + v];

    Vec max[V], sum[V];
    for (int v = 0; v < V; ++v) max[v] = tile.max[v];
    for (int key = 0; key < count; ++key)
        for (int v = 0; v < V; ++v) max[v] = greater(max[v], scores[key * V + v]);
    for (int v = 0; v < V; ++v) {
        keep[v] = exp2(tile.max[v] - max[v]);
        sum[v] = Vec{};
    }
    for (int key = 0; key < count; ++key)
        for (int v = 0; v < V; ++v) {
            const Vec weight = exp2(scores[key * V + v] - max[v]);
            scores[key * V + v] = weight;
            sum[v] += weight;
        }
    for (int v = 0; v < V; ++v) {
        tile.max[v] = max[v];
        tile.sum[v] = tile.sum[v] * keep[v] + sum[v];
    }

    for (int d = 0; d < D; d += kBroadcasts)
        multiply<V, true>(packed_v + d * kBlockKeys, 1, kBroadcasts, scores, count, tile.out + d * V, keep);
}

template <int D, int V = kVectors>
void absorb_any_width(Tile& tile, const float* k, const float* packed_v, int first) {
    if (tile.vectors == V) return absorb<V, D>(tile, k, packed_v, first);
    if constexpr (V > 1) absorb_any_width<D, V - 1>(tile, k, packed_v, first);
}

// Lanes past the last row repeat it.
inline void load_tile(Tile& tile, const Problem& p, int kv_head, int from, int to) {
    const float scale = 1.44269504f / std::sqrt(static_cast<float>(p.dim));  // scores are in powers of two
    tile.vectors = (to - from + kLanes - 1) / kLanes;
    tile.first_hidden = p.last_key(from) + 1;
    tile.keys = p.last_key(to - 1) + 1;
    for (int lane = 0; lane < tile.vectors * kLanes; ++lane) {
        const int row = std::min(from + lane, to - 1), v = lane / kLanes;
        const float* q = p.q + p.offset(kv_head, row);
        for (int d = 0; d < p.dim; ++d) tile.q[d * tile.vectors + v][lane % kLanes] = q[d] * scale;
        tile.last_key[v][lane % kLanes] = p.last_key(row);
    }
    for (int i = 0; i < p.dim * tile.vectors; ++i) tile.out[i] = Vec{};
    for (int v = 0; v < kVectors; ++v) {
        tile.max[v] = splat(kHidden);
        tile.sum[v] = Vec{};
    }
}

inline void store_tile(const Tile& tile, const Problem& p, int kv_head, int from, int to) {
    for (int lane = 0; lane < to - from; ++lane) {
        float* out = p.out + p.offset(kv_head, from + lane);
        const float scale = 1 / tile.sum[lane / kLanes][lane % kLanes];
        for (int d = 0; d < p.dim; ++d) out[d] = tile.out[d * tile.vectors + lane / kLanes][lane % kLanes] * scale;
    }
}

// A block of K and V is fetched once for all the tiles of the band.
template <int D>
void attend_band(const Problem& p, int kv_head, int from, int to) {
    const int count = (to - from + kTileRows - 1) / kTileRows;
    const std::unique_ptr<Tile[]> tiles(new Tile[count]);
    for (int t = 0; t < count; ++t)
        load_tile(tiles[t], p, kv_head, from + t * kTileRows, std::min(to, from + (t + 1) * kTileRows));

    alignas(64) float last_k[kBlockKeys * D] = {}, packed_v[kBlockKeys * D];
    for (int first = 0; first < tiles[count - 1].keys; first += kBlockKeys) {
        const size_t offset = (size_t(kv_head) * p.keys + first) * D;
        const int keys = std::min(kBlockKeys, p.keys - first);
        const float* k = p.k + offset;
        // Keys are multiplied kBroadcasts at a time, which must not read past the end.
        if (keys % kBroadcasts) {
            std::memcpy(last_k, k, sizeof(float) * keys * D);
            k = last_k;
        }
        // A column of V would fall into a few sets of the L1 cache.
        for (int key = 0; key < keys; ++key)
            for (int d = 0; d < D; d += kBroadcasts)
                std::memcpy(packed_v + d * kBlockKeys + key * kBroadcasts, p.v + offset + key * D + d,
                            sizeof(float) * kBroadcasts);
        for (int t = 0; t < count; ++t)
            if (first < tiles[t].keys) absorb_any_width<D>(tiles[t], k, packed_v, first);
    }
    for (int t = 0; t < count; ++t)
        store_tile(tiles[t], p, kv_head, from + t * kTileRows, std::min(to, from + (t + 1) * kTileRows));
}

inline void attend(const Problem& p, int kv_head, int from, int to) {
    if (p.dim == 64) {
        attend_band<64>(p, kv_head, from, to);
    } else {
        attend_band<128>(p, kv_head, from, to);
    }
}
