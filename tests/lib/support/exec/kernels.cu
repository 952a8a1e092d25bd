// SPDX-License-Identifier: GPL-2.0-only
/* The executor tests' kernels. twins.c has the same ones for the host and the stand-in. */

__device__ unsigned int primes[4] = { 2, 3, 5, 7 };

extern "C" __global__ void add_to_all(unsigned int *words, unsigned int count, unsigned int amount)
{
	unsigned int at = blockIdx.x * blockDim.x + threadIdx.x;

	if (at < count)
		words[at] += amount;
}

/* Each block writes its number, from 1, by way of the last word of its shared memory. */
extern "C" __global__ void number_blocks(unsigned int *words, unsigned int shared_words)
{
	extern __shared__ volatile unsigned int shared[];
	unsigned int at = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;

	if (threadIdx.x || threadIdx.y || threadIdx.z)
		return;
	shared[shared_words - 1] = at + 1;
	words[at] = shared[shared_words - 1];
}

extern "C" __global__ void take_time(unsigned long long ns)
{
	unsigned long long start, now;

	asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
	do
		asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
	while (now - start < ns);
}
