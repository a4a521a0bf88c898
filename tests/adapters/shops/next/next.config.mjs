export default { serverExternalPackages: ["watchlock"], turbopack: { root: import.meta.dirname } };
